# What the benchmarks compare gpunet with. Not installed.
if have_xdp
  xdp_bare = executable(
    'xdp-bare',
    'xdp-bare.c',
    include_directories: internal_include,
    dependencies: [libbpf, libxdp],
  )
endif

if mpi.found()
  mpi_allreduce = executable('mpi-allreduce', 'mpi-allreduce.c', dependencies: [mpi, libm])
endif

have_nccl_perf = false
if nvcc.found()
  nccl_perf_libraries = [cc.find_library('dl', required: false), cc.find_library('rt'), threads]
  have_nccl_perf = cc.has_header('nccl.h', args: ['-idirafter', cuda_headers])
  foreach name : ['nccl', 'cudart_static']
    nccl_perf_libraries += cc.find_library(name, dirs: cuda_headers / '..' / 'lib64', required: false)
    have_nccl_perf = have_nccl_perf and nccl_perf_libraries[-1].found()
  endforeach
endif
if have_nccl_perf
  nccl_perf = executable(
    'nccl-perf',
    'nccl-perf.c',
    c_args: ['-idirafter', cuda_headers],
    include_directories: internal_include,
    dependencies: nccl_perf_libraries,
  )
endif

message_allreduce = executable(
  'message-allreduce',
  'message-allreduce.c',
  perf_collective_sources,
  tools_common_sources,
  include_directories: include_directories('..'),
  dependencies: [gpunet_internal, cc.find_library('dl')],
)

message_perf = executable(
  'message-perf',
  files('messages/link_gpunet.c', 'messages/link_tcp.c', 'messages/main.c'),
  tools_common_sources,
  include_directories: include_directories('..'),
  dependencies: gpunet_internal,
)

crowd = executable('crowd', 'crowd.c', include_directories: internal_include, dependencies: gpunet)

core_alone = executable(
  'core-alone',
  files('core-alone/hollow.c', 'core-alone/lane.c', 'core-alone/main.c'),
  tools_common_sources,
  include_directories: include_directories('..'),
  link_args: '-Wl,--wrap=memcpy,--wrap=crc32_iscsi,--wrap=wire_prefetch',
  dependencies: gpunet_internal,
)
