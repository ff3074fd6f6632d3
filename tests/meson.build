cmocka = dependency('cmocka', required: get_option('tests'))
summary('tests', cmocka.found() ? 'yes' : 'no: needs cmocka (libcmocka-dev)', section: 'Features')
if not cmocka.found()
  subdir_done()
endif

# cmocka 2 prefers names that cmocka 1 lacks.
cmocka = declare_dependency(dependencies: cmocka, compile_args: '-DCMOCKA_DISABLE_DEPRECATION_WARNINGS')

add_test_setup('default', exclude_suites: 'long', is_default: true)

# Tests take turns on a GPU. With none they only skip, and need not hold up the others for that.
gpu_is_here = import('fs').exists('/dev/nvidiactl')

sanitized = get_option('b_sanitize') != 'none'

subdir('gpu')
subdir('coll')
subdir('embed')
subdir('unit')
subdir('sim')
subdir('fuzz')
subdir('api')
subdir('conformance')
subdir('nccl')
subdir('netns/xdp')
subdir('package')

pytest = find_program('pytest', 'pytest-3', required: get_option('tests'))
pytest_arguments = ['-q', '-rfEs', '--tb=short', '-p', 'no:cacheprovider']
pytest_environment = {'GPUNET_BUILD': meson.project_build_root(), 'PYTHONDONTWRITEBYTECODE': '1'}
if pytest.found()
  subdir('tools')
  subdir('cli')
  subdir('compatibility')
  subdir('ctl')
  subdir('graphs')
  subdir('mpi')
  subdir('netns')
  subdir('python')
  subdir('vm')
endif
subdir('codec')
