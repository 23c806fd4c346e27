helper_sources = files(
  'bytes.c',
  'detached/holder.c',
  'detached/sockets.c',
  'detached/watcher.c',
  'detached/watches.c',
  'in_place.c',
  'ledger.c',
  'locks.c',
  'look.c',
  'main.c',
  'names.c',
  'paths.c',
  'payload.c',
  'stash.c',
  'steps.c',
)
helper_headers = files(
  'bytes.h',
  'detached/holder.h',
  'detached/sockets.h',
  'detached/watcher.h',
  'detached/watches.h',
  'format.h',
  'in_place.h',
  'ledger.h',
  'locks.h',
  'look.h',
  'names.h',
  'paths.h',
  'payload.h',
  'run.h',
  'stash.h',
  'steps.h',
)

# islo's sandboxes are x86-64, whatever this machine is. musl makes a program a tenth the size of
# glibc's. A helper that cannot run in a sandbox leaves the work to the shell there.
helper_compiler = find_program('x86_64-linux-musl-gcc', 'x86_64-linux-gnu-gcc', 'musl-gcc', 'cc')
helper_command = [
  helper_compiler,
  ['-std=gnu11', '-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64', '-I' + meson.project_source_root()],
  ['-Os', '-static', '-s', '-ffunction-sections', '-fno-asynchronous-unwind-tables'],
  '-Wl,--gc-sections,-z,noseparate-code',
  ['@INPUT@', '-o', '@OUTPUT@'],
]
helper_program = custom_target(
  'helper',
  input: helper_sources,
  output: 'helper',
  depend_files: helper_headers,
  command: helper_command,
)
helper_embedder = find_program('embed')
helper_image = custom_target(
  'helper-image',
  input: helper_program,
  output: 'image.c',
  command: [helper_embedder, '@INPUT@'],
  capture: true,
)
