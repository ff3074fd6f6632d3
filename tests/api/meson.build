api_harness = static_library(
  'api-harness',
  'harness.c',
  include_directories: internal_include,
  dependencies: cmocka,
)

foreach name : ['blocking', 'connections', 'fork', 'large', 'ports', 'queues', 'threads']
  # ThreadSanitizer cannot start a thread in the child of a process that has several.
  if name == 'fork' and get_option('b_sanitize') == 'thread'
    continue
  endif
  test(
    'api_' + name,
    executable(
      'test_' + name,
      'test_' + name + '.c',
      include_directories: internal_include,
      link_with: api_harness,
      dependencies: [gpunet, cmocka, threads],
    ),
    suite: name == 'large' ? 'large' : 'api',
    timeout: 300,
  )
endforeach

# These reach inside the library.
foreach name : ['engines', 'late_hello']
  test(
    'api_' + name,
    executable(
      'test_' + name,
      'test_' + name + '.c',
      link_with: api_harness,
      dependencies: [gpunet_internal, cmocka],
    ),
    suite: 'api',
    timeout: 300,
  )
endforeach
