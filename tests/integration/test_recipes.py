"""Runs the manual's recipes for copying a project, as they are printed."""

import re

from harness import REPOSITORY

COMMIT = "git add -A; git -c user.name=a -c user.email=a@example.com commit -qm"


def test_the_recipes_destroy_nothing_on_either_side(sandbox, mounter):
    manual = (REPOSITORY / "docs/guide.md").read_text()
    section = manual.partition("## Copying a project")[2].partition("\n## ")[0]
    put, update, send_commits, bring_back = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    mounter.env["PATH"] += f":{mounter.build}"
    mount = mounter(mountpoint=mounter.mountpoint("home/api"))

    def here(script):
        return mount.run(f"set -e; cd ~; {script}").stdout

    def there(script):
        return mount.exec("-c", f"set -e; cd project; {script}", check=True, text=True).stdout

    here(f"""git config --global user.name a; git config --global user.email a@example.com
        git init -q project; cd project; echo first | tee ours theirs both
        touch -d yesterday ours theirs both; {COMMIT} first""")
    here(put)
    there("echo theirs | tee theirs both made")
    here("cd project; echo ours | tee ours both; touch -d tomorrow both")
    here(put + update)
    assert there("cat ours both") == "ours\n" * 2
    assert there("cat theirs made ../replaced-*/both") == "theirs\n" * 3

    there(f"{COMMIT} theirs; mkdir dist; echo built > dist/app")
    here(f"cd project; echo more > more; {COMMIT} ours")
    here(send_commits)
    assert there("cat more made") == "more\ntheirs\n"
    here(bring_back)
    assert here("cd project; git show from-sandbox:made; cat dist/app") == "theirs\nbuilt\n"
