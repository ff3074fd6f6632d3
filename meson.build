project(
  'gpunet',
  'c',
  version: '1.0.0',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'buildtype=debugoptimized', 'warning_level=2'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGPUNET_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    '-Wvla',
    '-Wno-format-truncation',
    '-fno-semantic-interposition',
  ),
  language: 'c',
)

public_include = include_directories('libgpunet/include')
internal_include = [include_directories('.', 'dataplane', 'libgpunet'), public_include]

threads = dependency('threads')
libm = cc.find_library('m')

# Each directory adds what it contributes to the library.
library_sources = []
library_dependencies = [threads, libm]
library_arguments = []

# What the Python wheel carries beside the library.
packaged_libraries = []
packaged_programs = []

subdir('bpf')
subdir('dataplane')
subdir('ctrl')
subdir('libgpunet')
subdir('tools')
if get_option('wheel')
  subdir('libgpunet/python')
else
  subdir('examples')
  subdir('tests')
endif
