# The wheel's files: the package, and beside it copies of the binaries that find each other.
python = import('python').find_installation(pure: false)
package_directory = python.get_install_dir() / 'gpunet'
place = [find_program('place-binary'), find_program('patchelf'), '@INPUT@', '@OUTPUT@']

install_subdir(
  'gpunet',
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: ['__pycache__', 'torch/__pycache__'],
)

binaries = [[libgpunet, 'lib', 'libgpunet.so.1']]
foreach library : packaged_libraries
  binaries += [[library, 'lib', import('fs').name(library.full_path())]]
endforeach
foreach program : packaged_programs
  binaries += [[program, 'bin', program.name()]]
endforeach

foreach binary : binaries
  custom_target(
    'wheel-' + binary[2],
    input: binary[0],
    output: binary[2],
    command: place,
    install: true,
    install_dir: package_directory / binary[1],
    install_tag: 'python-runtime',
  )
endforeach
