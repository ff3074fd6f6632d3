# From a user's files to a store.
gnn_import_sources = files(
  'adjacency.c',
  'importer.c',
  'nodes.c',
  'progress.c',
  'read/arrays.c',
  'read/columns.c',
  'read/content.c',
  'read/edges.c',
  'read/edges_market.c',
  'read/edges_text.c',
  'read/features.c',
  'read/features_text.c',
  'read/labels.c',
  'read/names.c',
  'read/records.c',
  'read/sparse.c',
  'read/token.c',
)
gnn_import_libraries = [dependency('zlib'), dependency('libzip'), dependency('libisal')]
gnn_import = declare_dependency(
  link_with: static_library(
    'gnn-import',
    gnn_import_sources,
    include_directories: tools_include,
    dependencies: gnn_import_libraries,
  ),
  include_directories: '.',
  dependencies: gnn_import_libraries,
)

gpunet_gnn = executable(
  'gpunet-gnn',
  graph_store_sources,
  graph_store_writer_sources,
  gnn_vector_sources,
  tools_buffer_sources,
  'answers.c',
  'bench.c',
  'choices.c',
  'generate.c',
  'import.c',
  'infer.c',
  'info.c',
  'launch.c',
  'main.c',
  'query.c',
  'random_model.c',
  'requests.c',
  'serve.c',
  'tune.c',
  dependencies: [gpunet, gnn_import, tools_common, cc.find_library('dl'), threads],
  install: true,
  install_rpath: get_option('prefix') / get_option('libdir'),
)
packaged_programs += gpunet_gnn
