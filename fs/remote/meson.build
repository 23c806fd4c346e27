scripts = custom_target(
  'scripts',
  input: files(
    'apply.sh',
    'blob.sh',
    'call.sh',
    'changes.sh',
    'exec.sh',
    'exec_start.sh',
    'read.sh',
    'records.sh',
    'scan.sh',
    'session.sh',
    'stage.sh',
  ),
  output: 'scripts.c',
  command: [find_program('embed'), '@INPUT@'],
  capture: true,
)
