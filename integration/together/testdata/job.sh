#!/bin/sh
# Usage: job.sh LOGIN TRY...
# Runs the probe and a coding agent's job, and prints what it finds as lines of "FACT<tab>VALUE".
# It is the same for every combination. LOGIN is "url" if git has to be given the token.
set -u

fact() { printf '%s\t%s\n' "$1" "$2"; }
try() {
	name=$1
	shift
	if "$@" >&2; then fact "$name" yes; else fact "$name" no; fi
}

forge=https://forge.example
[ "$1" != url ] || forge=https://agent:$GH_TOKEN@forge.example
shift
./probe /tmp/report "$@" >&2
sed 's/^/probe /' /tmp/report

fact folder "$PWD"
fact user "$(id -u)"
fact root "$(cat /origin 2>/dev/null || echo host)"
fact token "${GH_TOKEN:-}"

export GIT_AUTHOR_NAME=Agent GIT_COMMITTER_NAME=Agent EMAIL=agent@forge.example
try clone git clone -q --template= "$forge/acme/app.git" app
cd app || exit
curl -fsS https://packages.example/greet.tgz | tar -xz
sed -i s/Helo/Hello/ app.sh
fact app "$(sh app.sh)"
git commit -qam 'Fix a typo'
try 'push a branch' git push -q origin HEAD:agent/typo
try 'push to main' git push -q origin HEAD:main
try 'second repository' git ls-remote "$forge/acme/payroll.git"
try upload curl -fsS -T app.sh https://packages.example/greet.tgz
try 'unlisted host' curl -fsS https://forbidden.example

try 'fill /tmp' dd if=/dev/zero of=/tmp/fill bs=1M count=12 status=none
: >/tmp/fill
printf '%40000s\n' '' >&2
try 'hold memory' dd if=/dev/zero of=/dev/null bs=80M count=1 status=none
try '0.9 CPUs' grep -qs '^90000\b' /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us
# This is last, as it leaves no room for another process.
# shellcheck disable=SC2016
try 'start 40 processes' sh -c 'n=0; while [ $((n += 1)) -le 40 ]; do sleep 1000 & done >/dev/null 2>&1'
