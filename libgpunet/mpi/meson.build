mpi = dependency('mpi', language: 'c', include_type: 'system', required: get_option('mpi'))
mpi_absence = get_option('mpi').disabled() ? 'disabled' : 'needs MPI (libopenmpi-dev)'
summary('MPI preload library', mpi.found() ? 'yes' : 'no: ' + mpi_absence, section: 'Features')
if not mpi.found()
  subdir_done()
endif

# Only MPI's header is used: see library.h.
libgpunet_mpi = shared_library(
  'gpunet-mpi',
  files(
    '../../dataplane/base/error.c',
    '../../dataplane/base/log.c',
    'allreduce.c',
    'entry.c',
    'fortran.c',
    'library.c',
    'memory.c',
    'process.c',
    'progress.c',
    'route.c',
    'settings.c',
    'setup.c',
    'types.c',
  ),
  settings_sources,
  include_directories: include_directories('..', '../..', '../../dataplane'),
  dependencies: [
    gpunet,
    mpi.partial_dependency(compile_args: true, includes: true),
    threads,
    cc.find_library('dl', required: false),
    libm,
  ],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'mpi.map',
  link_depends: 'mpi.map',
  install_rpath: '$ORIGIN',
  install: true,
)
packaged_libraries += libgpunet_mpi
