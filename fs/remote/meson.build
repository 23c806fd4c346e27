scripts = custom_target(
  'scripts',
  input: files(
    'blob.sh',
    'call.sh',
    'session.sh',
  ),
  output: 'scripts.c',
  command: [find_program('embed'), '@INPUT@'],
  capture: true,
)
