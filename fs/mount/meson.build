mount_sources = files(
  'attributes.c',
  'caller.c',
  'directories.c',
  'files.c',
  'handle.c',
  'harmless.c',
  'kernel.c',
  'links.c',
  'lock_names.c',
  'locking.c',
  'mount.c',
  'names.c',
  'old_names.c',
  'pointers.c',
  'read_guard.c',
  'request.c',
  'retry.c',
  'symlinks.c',
  'view.c',
)
mount_dependencies = [locks, control, fuse]
mount = declare_dependency(
  link_with: static_library(
    'mount',
    mount_sources,
    git_locks_source,
    include_directories: top,
    dependencies: mount_dependencies,
  ),
  include_directories: top,
  dependencies: mount_dependencies,
)
