# A benchmark peer shares these, with a table of collectives of its own in place of patterns.c.
perf_collective_sources = tools_buffer_sources + files(
  'collective.c',
  'collective_files.c',
  'collective_ranks.c',
  'collective_report.c',
  'collective_sweep.c',
  'elements.c',
  'input.c',
  'samples.c',
  'tensor_file.c',
  'tensor_formats.c',
)

perf_sources = perf_collective_sources + files(
  'client.c',
  'codec.c',
  'fetch.c',
  'fetch_run.c',
  'fetch_workload.c',
  'histogram.c',
  'main.c',
  'meter.c',
  'patterns.c',
  'pingpong.c',
  'serve.c',
  'serve_echo.c',
  'serve_file.c',
  'serve_sink.c',
  'session.c',
  'sim.c',
  'sim_options.c',
  'stream.c',
)

# The shared library comes first, so that only the simulator's hidden symbols are linked in.
gpunet_perf = executable(
  'gpunet-perf',
  perf_sources,
  dependencies: [gpunet, tools_common, simulator, cc.find_library('dl'), threads, libm],
  install: true,
  install_rpath: get_option('prefix') / get_option('libdir'),
)
packaged_programs += gpunet_perf
