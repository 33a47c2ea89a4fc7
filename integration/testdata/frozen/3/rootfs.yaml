rootfs: /run/frozen/root
filesystem: {read: [/usr]}
