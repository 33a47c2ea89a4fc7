//go:build integration

package boundary

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/firewall"
	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/policy"
)

func TestOnlyGrantedDestinationsAnswer(t *testing.T) {
	for _, protocol := range []string{"tcp", "udp"} {
		t.Run(protocol, func(t *testing.T) {
			b, in := start(t, network(fmt.Sprintf(
				`grants: ["%[1]s://203.0.113.0/24:7", "%[1]s://[2001:db8:2::/64]:1-7"], deny: [%s, "%s"]`, protocol, other4, other6)))
			in.expect(true, protocol, "7", web4, web6)
			in.expect(false, protocol, "8", web4, web6)
			in.expect(false, protocol, "7", other4, other6, private4)
			check(t, b.Update(network(`access: unrestricted`)))
			in.expect(true, protocol, "8", web4, web6, other4, other6)
			in.expect(false, protocol, "7", private4)
			check(t, b.Update(network(fmt.Sprintf(`access: unrestricted, grants: ["%s://%s:7"]`, protocol, private4))))
			in.expect(true, protocol, "7", private4)
		})
	}
}

func TestClosedPortFailsInConnect(t *testing.T) {
	_, in := start(t, network(`access: unrestricted`))
	for _, host := range []string{web4, web6} {
		if _, err := in.dial("tcp", host, "9"); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("connect to %s: %v, want a refusal", host, err)
		}
	}
}

func TestEveryDeniedDatagramIsRefused(t *testing.T) {
	_, in := start(t, network(``))
	for i := 0; i < 200 && !t.Failed(); i++ {
		in.expect(false, "udp", "7", web4, web6)
	}
}

func TestPing(t *testing.T) {
	_, in := start(t, network(`grants: ["icmp://web.test"]`))
	in.lookUp("web.test")
	in.run(fmt.Sprintf("for a in %s %s; do ping -c1 -W5 $a; done", web4, web6), "")
	in.run(fmt.Sprintf("for a in %s %s; do ping -c1 -W5 $a | grep -i unreachable; done", other4, other6), "")
}

func TestResolvedAddressesFollowAnUpdate(t *testing.T) {
	b, in := start(t, network(`grants: ["a.test:7", "b.test:5-7"]`))
	in.expect(false, "tcp", "7", web4, web6)
	in.lookUp("a.test")
	in.lookUp("b.test")
	in.expect(true, "tcp", "7", web4, web6)
	in.expect(false, "tcp", "8", web4, web6)

	check(t, b.Update(network(`grants: ["b.test:8"]`)))
	in.expect(false, "tcp", "7", web4, web6)
	in.expect(true, "tcp", "8", web4, web6)
	if got, want := fmt.Sprint(must(b.Inspect()).Learned), "[{"+web4+" [a.test b.test]} {"+web6+" [a.test b.test]}]"; got != want {
		t.Errorf("resolved %s, want %s", got, want)
	}
}

func TestRulesetAloneDenies(t *testing.T) {
	b, in := start(t, network(`access: unrestricted`))
	for _, protocol := range []string{"tcp", "udp"} {
		in.expect(true, protocol, "7", web4, web6, other4, other6)
	}
	// The gateway is not told, and would still relay everything.
	narrow := network(fmt.Sprintf(`grants: ["%s:7", "udp://[%s]:7"]`, web4, web6))
	check(t, b.firewall.Update(firewall.Compile(narrow, nil)))
	in.expect(true, "tcp", "7", web4)
	in.expect(true, "udp", "7", web6)
	in.expect(false, "tcp", "7", web6, other4, other6)
	in.expect(false, "udp", "7", web4, other4, other6)

	// Nor is it told of this deny entry, or of this address of the host's.
	wide := network(fmt.Sprintf(`access: unrestricted, deny: ["%s"]`, web6))
	check(t, b.firewall.Update(firewall.Compile(wide, []netip.Addr{netip.MustParseAddr(other4)})))
	for _, protocol := range []string{"tcp", "udp"} {
		in.expect(true, protocol, "7", web4, other6)
		in.expect(false, protocol, "7", web6, other4)
	}
}

func TestUpdateResetsOnlyWhatItTakesAway(t *testing.T) {
	kept := fmt.Sprintf(`%s "[%s]:7"`, manyRanges(500), web6)
	b, in := start(t, network(fmt.Sprintf(`grants: [%s, "%s:7"]`, kept, web4)))
	lost, stays := must(in.dial("tcp", web4, "7")), must(in.dial("tcp", web6, "7"))
	defer func() { _, _ = lost.Close(), stays.Close() }()
	check(t, roundTrip(lost))
	updated := make(chan error, 1)
	go func() {
		var err error
		next := network("grants: [" + kept + "]")
		for i := 0; i < 30 && err == nil; i++ {
			err = b.Update(next)
		}
		updated <- err
	}()
	for len(updated) == 0 {
		check(t, roundTrip(stays))
	}
	check(t, <-updated)
	if err := roundTrip(lost); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the connection that lost its grant got %v, want a reset", err)
	}
}

func TestOwnAddressesAreFollowed(t *testing.T) {
	const added = "198.51.100.77"
	b, in := start(t, network(`access: unrestricted`))
	check(t, exec.Command("ip", "addr", "add", added, "dev", "lo").Run())
	defer func() { check(t, exec.Command("ip", "addr", "del", added+"/32", "dev", "lo").Run()) }()
	check(t, echo(added+":7"))
	in.expect(false, "tcp", "7", added)
	check(t, b.Update(network(`grants: ["`+added+`:7"]`)))
	in.expect(true, "tcp", "7", added)
}

// serveRootless holds a boundary open until its input ends.
func serveRootless() error {
	b, err := Open(config(network(`grants: ["localhost:7007"]`)))
	if err != nil {
		return err
	}
	defer b.Close()
	if err := b.Update(network(`grants: [` + manyRanges(8000) + `"localhost:7007", "web.test:7", "udp://web.test:8"]`)); err != nil {
		return err
	}
	if _, err := b.Inspect(); err != nil {
		return err
	}
	fmt.Println(b.SandboxNamespace())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func TestWithoutRoot(t *testing.T) {
	check(t, echo("127.0.0.1:7007"))
	cmd := again("rootless")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	stdin, stdout := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(t, cmd.Start())
	defer func() { check(t, errors.Join(stdin.Close(), cmd.Wait())) }()
	var sandbox string
	_, err := fmt.Fscanln(bufio.NewReader(stdout), &sandbox)
	check(t, err)
	in := inside{t, must(os.Open(sandbox))}
	defer descriptor.CloseAll(in.ns)
	owner := must(unix.IoctlRetInt(int(in.ns.Fd()), unix.NS_GET_USERNS))
	defer unix.Close(owner)
	if must(os.Readlink(fmt.Sprint("/proc/self/fd/", owner))) == must(os.Readlink("/proc/self/ns/user")) {
		t.Error("the user namespace is the caller's")
	}
	in.lookUp("web.test")
	in.expect(true, "tcp", "7", web4, web6)
	in.expect(true, "udp", "8", web4, web6)
	in.expect(false, "tcp", "8", web4, web6)
	in.expect(false, "udp", "7", web4, web6)
	in.expect(true, "tcp", "7007", "127.0.0.1", "::1")
}

// printRefusal prints the problem that keeps a boundary from serving.
func printRefusal() error {
	b, err := Open(config(network(``)))
	if err == nil {
		defer b.Close()
		_, err = b.Ready()
	}
	var problem policy.Problem
	if !errors.As(err, &problem) {
		return err
	}
	_, err = fmt.Println(problem.Code, problem.Message, problem.Hint)
	return err
}

func TestUnsupportedHostNamesTheRemedy(t *testing.T) {
	// The limits are set in a user namespace of the test's own.
	const asUser = ` && exec setpriv --inh-caps=-all --ambient-caps=-all "$0"' "$0"`
	const limit = `unshare --map-user=1000 --map-group=1000 --keep-caps sh -c 'echo 0 >/proc/sys/user/`
	for script, want := range map[string]string{
		`setpriv --bounding-set=-sys_admin "$0"`: "--cap-add SYS_ADMIN",
		`setpriv --bounding-set=-net_admin "$0"`: "--cap-add NET_ADMIN",
		limit + `max_user_namespaces` + asUser:   "user.max_user_namespaces",
		limit + `max_net_namespaces` + asUser:    "user.max_net_namespaces",
	} {
		cmd := exec.Command("sh", "-c", script, must(os.Executable()))
		cmd.Env = append(os.Environ(), roleVariable+"=refused")
		out, err := cmd.CombinedOutput()
		if got := string(out); err != nil || !strings.HasPrefix(got, "HOST_UNSUPPORTED") || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, %v; want a problem with %q", script, got, err, want)
		}
	}
}

func TestSandboxLink(t *testing.T) {
	_, in := start(t, network(``))
	got := in.run(`ip -o addr show eth0 | awk '{print $4}'; ip -o link show eth0 | awk '{print $5}'
		ip neigh | awk '{print $NF}'; cat /proc/sys/net/ipv4/ip_unprivileged_port_start`, "")
	if want := "192.0.0.2/30 100::2/128 fd70:6f73:7465::2/126 65520 PERMANENT PERMANENT 0"; strings.Join(strings.Fields(got), " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCloseLeavesNothing(t *testing.T) {
	home := must(os.Readlink("/proc/self/ns/net"))
	descriptors := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
	files, goroutines := descriptors(), runtime.NumGoroutine()
	for i := range 20 {
		b := must(Open(config(network(`grants: [web.test, "localhost:7008"]`))))
		if i%2 == 0 {
			b.Attach(os.Getpid(), nil, &policy.Network{})
			b.Drain(t.Context())
		}
		b.Close()
		b.Close()
	}
	for _, thread := range must(os.ReadDir("/proc/self/task")) {
		if ns, err := os.Readlink("/proc/self/task/" + thread.Name() + "/ns/net"); err == nil && ns != home {
			t.Errorf("thread %s was left in %s", thread.Name(), ns)
		}
	}
	// A goroutine that has said it is done may still be on its way out.
	for end := time.Now().Add(timeout); runtime.NumGoroutine() > goroutines && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
	if descriptors() > files || runtime.NumGoroutine() > goroutines {
		t.Errorf("descriptors went from %d to %d, goroutines from %d to %d", files, descriptors(), goroutines, runtime.NumGoroutine())
	}
}

func BenchmarkOpenAndClose(b *testing.B) {
	n := network(`grants: [web.test]`)
	var opening, closing time.Duration
	for b.Loop() {
		began := time.Now()
		boundary := must(Open(config(n)))
		must(boundary.Ready())
		opening += time.Since(began)
		// Closing the nftables socket is most likely to wait just after a change.
		check(b, boundary.firewall.Learn("web.test", []netip.Addr{netip.MustParseAddr(web4)}, notOwn))
		began = time.Now()
		boundary.Close()
		closing += time.Since(began)
		// The kernel takes the namespaces down in the background.
		time.Sleep(50 * time.Millisecond)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(opening.Seconds()*1000/float64(b.N), "ms/open")
	b.ReportMetric(closing.Seconds()*1000/float64(b.N), "ms/close")
}
