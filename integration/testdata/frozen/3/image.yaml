# The image has no program of its own, so that it is small and fits every architecture.
image: oci:/run/frozen/layout:v1
filesystem: {read: [/usr]}
