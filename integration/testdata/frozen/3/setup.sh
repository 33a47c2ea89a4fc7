# Makes the host's files as they were when the others here were written.
tar -C /run/frozen -xpf images.tar.gz
cd /run/frozen
mkdir -p data root site/.git/hooks site/folder site/old
echo notes >data/notes.txt
echo hidden >data/private.key
echo 'from the root folder' >root/greeting
for name in bin lib lib64; do ln -s usr/$name root/$name; done
printf 'one\ntwo\n' >site/edited
echo gone >site/old/deleted
echo true >site/script
ln -s edited site/link
