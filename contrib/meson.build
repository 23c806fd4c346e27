prefix = get_option('prefix')
datadir = get_option('datadir')
helpers = prefix / get_option('libexecdir') / 'islofs'
paths = {'bindir': prefix / get_option('bindir'), 'helpers': helpers}

# mount(8) looks for its helpers nowhere under /usr/local.
sbindir = prefix == '/usr/local' ? '/usr/sbin' : get_option('sbindir')

foreach file : [
  ['mount.fuse.islofs.sh', 'mount.fuse.islofs', sbindir, 'rwxr-xr-x'],
  ['islofs@.service', 'islofs@.service', datadir / 'systemd/user', 'rw-r--r--'],
  ['completions/islofs.sh', 'islofs', datadir / 'bash-completion/completions', 'rw-r--r--'],
  ['completions/islofs.zsh', '_islofs', datadir / 'zsh/site-functions', 'rw-r--r--'],
]
  configure_file(
    input: file[0],
    output: file[1],
    configuration: paths,
    install_dir: file[2],
    install_mode: file[3],
  )
endforeach

install_symlink(
  'islofs-exec',
  pointing_to: 'islofs',
  install_dir: datadir / 'bash-completion/completions',
)
install_data('completions/sandbox-names', install_dir: helpers, install_mode: 'rwxr-xr-x')
install_man('../docs/man/islofs.1', '../docs/man/islofs-exec.1')
