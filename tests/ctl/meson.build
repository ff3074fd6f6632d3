publisher = executable('publisher', 'publisher.c', dependencies: gpunet)
gated_policy = shared_module(
  'gated_policy',
  'gated_policy.c',
  name_prefix: '',
  include_directories: public_include,
)

# ThreadSanitizer cannot start a thread in the child of a process that has several.
ctl_selection = get_option('b_sanitize') == 'thread' ? ['-k', 'not a_forked_child'] : []

foreach name : ['socket', 'live', 'views', 'tables', 'manual', 'doctor', 'dissector']
  test(
    'gpunetctl ' + name,
    pytest,
    args: pytest_arguments + ctl_selection + files('test_' + name + '.py'),
    env: {
      'CTL': gpunetctl.full_path(),
      'PERF': gpunet_perf.full_path(),
      'PLUGIN': gated_policy.full_path(),
      'PUBLISHER': publisher.full_path(),
      'PYTHONDONTWRITEBYTECODE': '1',
    },
    depends: [gpunetctl, gpunet_perf, publisher, gated_policy],
    suite: 'ctl',
    timeout: 180,
  )
endforeach
