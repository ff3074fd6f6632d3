# Python cannot load a library with sanitizers, and they change nothing that these check.
if get_option('b_sanitize') == 'none'
  test(
    'records',
    pytest,
    args: pytest_arguments + files('test_headers.py', 'test_stored.py'),
    env: pytest_environment + {
      'PYTHONPATH': meson.project_source_root() / 'libgpunet/python',
      'LD_LIBRARY_PATH': meson.project_build_root() / 'libgpunet',
    },
    depends: [libgpunet, gpunet_gnn],
    suite: 'compatibility',
  )
endif

if get_option('b_sanitize') == 'none' and get_option('debug')
  test(
    'abi',
    find_program('../../tools/abi'),
    args: 'check',
    env: pytest_environment,
    depends: libgpunet,
    suite: 'compatibility',
  )
endif
