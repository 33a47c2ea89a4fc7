package harness

// ConnectScript prints how a connection attempt ends. Its timeout is shorter than
// the harness's, so that a dropped SYN shows as what it is.
const ConnectScript = `
try:
    socket.create_connection((sys.argv[1], int(sys.argv[2])), 10)
    print("connected")
except TimeoutError:
    print("hung")
except OSError:
    print("refused")`

// ConnectionsScript keeps a connection to each host that it is told of, and says how that one is.
const ConnectionsScript = `print("ready"); held = {}
for line in sys.stdin:
    host = line.strip()
    try:
        if host not in held: held[host] = socket.create_connection((host, 7), 10)
        held[host].sendall(b"x"); print("open" if held[host].recv(1) else "closed")
    except OSError as e:
        held.pop(host, None); print(type(e).__name__)`

// IdleStreamsScript leaves a WebSocket, a TLS connection and one that has not spoken
// yet alone for that many seconds.
const IdleStreamsScript = `
import ssl, time
def dial(port): return socket.create_connection(("other.example", port))
upgraded, unspoken = dial(7), dial(7)
secure = ssl.create_default_context().wrap_socket(dial(443), server_hostname="other.example")
head = b"GET /chat HTTP/1.1\r\nHost: other.example\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
upgraded.sendall(head)
assert upgraded.recv(len(head), socket.MSG_WAITALL) == head
time.sleep(float(sys.argv[1]))
for s in upgraded, unspoken:
    s.sendall(b"\x81\2hi")
    assert s.recv(4, socket.MSG_WAITALL) == b"\x81\2hi"
secure.sendall(b"GET / HTTP/1.0\r\nHost: other.example\r\n\r\n")
assert b"hello from" in secure.makefile("rb").read()
print("alive")`

// AllResources makes a run hold each kind of resource.
const AllResources = "--allow web.example --write . --memory 256MiB --pids 64 --cpus 1"

// DaemonScript leaves a process that has its own session, ignores SIGTERM and keeps stdout open.
const DaemonScript = `(trap '' TERM; exec setsid sleep 1000) & `
