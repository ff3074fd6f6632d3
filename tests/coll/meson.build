coll_test_support = declare_dependency(
  link_with: static_library(
    'coll-test-support',
    'ranks.c',
    include_directories: include_directories('..'),
    dependencies: gpu_test_support,
  ),
  include_directories: include_directories('..'),
  dependencies: gpu_test_support,
)

# Where each test's buffers are. With a GPU they run on the test double, and again on a real one.
coll_tests = {
  'collectives': ['host', 'mixed'],
  'compression': ['host', 'mixed'],
  'extremes': ['host', 'mixed'],
  'failures': ['host', 'cuda'],
  'halving': ['host', 'mixed'],
  'hierarchy': ['host', 'mixed'],
  'ipc': ['cuda'],
  'join': ['host'],
  'keys': ['host', 'cuda'],
  'large': ['host'],
  'mixtures': ['host', 'cuda'],
  'shm': ['host'],
  'streams': ['cuda'],
  'transfers': ['host', 'cuda', 'mixed'],
}

# These give each rank a host of its own, and so use the sockets. The others use shared memory.
coll_apart = ['collectives-host', 'compression-mixed', 'failures-host']

foreach name, memories : coll_tests
  program = executable('test_' + name, 'test_' + name + '.c', dependencies: coll_test_support)
  foreach memory : memories
    hosts = name + '-' + memory in coll_apart ? 'abcdefgh' : ''
    test(
      name + '-' + memory,
      find_program('env'),
      args: ['GPUNET_TEST_MEMORY=' + memory, 'GPUNET_TEST_HOSTS=' + hosts, program],
      env: fake_cuda_environment,
      depends: fake_cuda,
      suite: 'coll',
      timeout: 300,
    )
    if memory != 'host' and nvcc.found()
      test(
        'coll-' + name,
        program,
        env: {'GPUNET_TEST_MEMORY': memory, 'GPUNET_TEST_HOSTS': hosts},
        suite: 'real-gpu',
        timeout: 600,
        is_parallel: not gpu_is_here,
      )
    endif
  endforeach
endforeach
