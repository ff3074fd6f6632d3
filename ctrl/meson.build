library_dependencies += dependency('libmnl')
settings_sources = files(
  'settings/config.c',
  'settings/load.c',
  'settings/quantity.c',
  'settings/spelling.c',
  'settings/table.c',
  'settings/values.c',
)
library_sources += settings_sources
library_sources += files('resolve.c', 'route.c', 'runtime.c')
library_sources += files('backend.c', 'key.c', 'launcher.c')
if have_xdp
  library_sources += files(
    'xdp.c',
    'xdp_client.c',
    'xdp_device.c',
    'xdp_filters.c',
    'xdp_message.c',
    'xdp_program.c',
    'xdp_queue.c',
    'xdp_rules.c',
    'xdp_token.c',
    'xdp_vlan.c',
  )
endif
library_sources += files('link_rate.c', 'policies.c')
library_dependencies += cc.find_library('dl')
library_sources += files('nics.c', 'placement.c', 'topology.c')
library_sources += files('dpdk/addressing.c', 'dpdk/attach.c', 'dpdk/filter.c', 'dpdk/loader.c')
library_sources += files('verbs.c')
if have_verbs
  library_sources += files('verbs_port.c')
endif
