mount_sources = files(
  'advice.c',
  'attributes.c',
  'caller.c',
  'commands.c',
  'conversation.c',
  'daemon.c',
  'directories.c',
  'files.c',
  'kernel.c',
  'log.c',
  'mount.c',
  'mountpoint.c',
  'names.c',
  'options.c',
  'pass.c',
  'report.c',
  'request.c',
  'retry.c',
  'server.c',
  'status.c',
  'symlinks.c',
  'view.c',
)
mount_dependencies = [sync, control, fuse]
mount = declare_dependency(
  link_with: static_library('mount', mount_sources, dependencies: mount_dependencies),
  dependencies: mount_dependencies,
)
