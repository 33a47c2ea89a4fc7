# Build a Rust project with a toolchain from rustup.
#   postern run -p cargo.yaml -w . -- cargo build --locked
# sudo replaces PATH: keep yours with `sudo env PATH="$PATH" postern …`.
version: 1
network:
  grants:
    - {id: index, host: index.crates.io, ports: [443]}
    - {id: crates, host: static.crates.io, ports: [443]}
filesystem:
  # Not all of ~/.cargo, which holds the token for publishing.
  read: [~/.rustup, ~/.cargo/bin]
limits: {timeout: 30m, scratch: 8GiB}
