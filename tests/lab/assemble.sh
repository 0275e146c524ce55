#!/bin/bash
# Process 1 of a lab: puts its file system together, then runs the command. Started by enter.py.
set -euo pipefail
base=$1 packages=$2 old=$3 arc6=$4 spare=$5 checkout=$6 disk=$7 add_users=$8
shift 8
umask 022
owner=$(stat -c %u:%g "$checkout")

# The parts are bound first: where the base is this machine's own root, they are inside it.
mount -t tmpfs -o mode=755 tmpfs "$spare"
cd "$spare"
mkdir base upper work root
mount --bind -o ro "$base" base
mount -t overlay -o lowerdir=base,upperdir=upper,workdir=work overlay root
cd root

mkdir -p opt/lab/{base,packages,old,arc6,spare,host} project lab
mount --bind -o ro ../base opt/lab/base
mount --bind -o ro "$packages" opt/lab/packages
if [ -d "$old/usr" ]; then
  mount --bind -o ro "$old" opt/lab/old
  # The older HTCondor needs only its own two libraries, whose names carry its version.
  ln -sr opt/lab/old/usr/lib/lib{classad.so.,condor_utils_}* usr/lib/
  mount --bind -o ro "$arc6" opt/lab/arc6
fi
unfit=(! -type l '(' ! -perm -o=r -o ! -user root -o -perm /o=w -o -perm /g=w ! -group root ')')
if [ -z "$(find "$checkout" -maxdepth 0 '(' ! -perm -o=x -o "${unfit[@]}" ')'; find "$checkout"/{gridmgr,config} "${unfit[@]}")" ]; then
  mount --bind "$checkout" project
else # the test users could not read this checkout, or root could not trust it, so they get a copy
  mkdir -p "$checkout/build"
  cp -a "$checkout/." project
  chmod -R a+rX,go-w project
  chown -Rh root:root project
  mount --bind "$checkout/build" project/build
fi
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount --rbind /dev dev
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs tmpfs tmp
mount -t tmpfs tmpfs dev/shm
if [ -n "$disk" ]; then mount --bind "$disk" lab; else mount -t tmpfs tmpfs lab; fi
chmod 755 lab
mkdir -m 1777 run/lock

pivot_root . opt/lab/host
hash -r
cd /project
umount -l /opt/lab/host

hostname localhost
rm -f /etc/hosts /etc/resolv.conf
echo '127.0.0.1 localhost' >/etc/hosts
: >/etc/resolv.conf
ip link set lo up
ip addr add 127.0.0.2/8 dev lo # getaddrinfo() gives Slurm nothing while 127.0.0.1 is the only address
id vo20 >/dev/null 2>&1 || eval "$add_users"

/usr/bin/python3 -m venv --clear --without-pip /opt/venv
site=$(echo /opt/venv/lib/python3*/site-packages)
printf '/opt/lab/packages\n/project\n' >"$site/lab.pth"
printf '#!/opt/venv/bin/python\nimport sys\nfrom gridmgr.__main__ import main\nsys.exit(main())\n' >/opt/venv/bin/gridmgr
printf '#!/bin/sh\nexec /opt/venv/bin/python -m pytest "$@"\n' >/opt/venv/bin/pytest
chmod 755 /opt/venv/bin/{gridmgr,pytest}
python -m compileall -qq gridmgr </dev/null || true # other users cannot write byte code; tests report bad syntax

# No exec: this shell stays to reap orphans, and its exit ends every process in the lab.
set +e
"$@"
status=$?
chown -Rh --from=root "$owner" /project/build 2>/dev/null # after sudo, results go to the user
exit $status
