# tests/fuzz/run builds these with libFuzzer. Any other build replays the corpus as a test.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')
fuzz_targets = {
  'exec_reply': exec,
  'frame': carrier,
  'channel': carrier,
  'replies': push,
  'scan': push,
  'text': cli,
}

fuzzers = []
foreach name, library : fuzz_targets
  fuzzer = executable(
    'fuzz-' + name,
    name + '.c',
    fuzzing ? [] : 'replay.c',
    link_args: fuzzing ? '-fsanitize=fuzzer' : [],
    dependencies: library,
  )
  fuzzers += fuzzer
  if not fuzzing
    test(
      name,
      fuzzer,
      args: meson.current_source_dir() / 'corpus' / name,
      env: ['G_DEBUG=fatal-warnings', 'G_SLICE=always-malloc'],
      suite: 'corpus',
    )
  endif
endforeach
alias_target('fuzzers', fuzzers)
