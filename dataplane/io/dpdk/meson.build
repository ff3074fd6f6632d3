# Only the module is built against DPDK. The library loads it when GPUNET_BACKEND=dpdk.
libdpdk = dependency('libdpdk', version: '>=22.11', required: get_option('dpdk'))
have_dpdk = libdpdk.found()
summary(
  'dpdk',
  have_dpdk ? 'yes: ' + libdpdk.version() : 'no: needs -Ddpdk=auto and DPDK 22.11 or later (libdpdk-dev)',
  section: 'Features',
)

library_sources += files('dpdk.c', 'host.c', 'neighbours.c', 'port.c', 'receive.c', 'send.c')
dpdk_module_sources = files(
  'module/af_xdp.c',
  'module/argparse.c',
  'module/burst.c',
  'module/device.c',
  'module/eal.c',
  'module/ports.c',
  'module/sockets.c',
)
