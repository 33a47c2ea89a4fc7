package policy

import (
	"strings"
	"testing"
)

func TestImageAndRootfs(t *testing.T) {
	for _, c := range []struct {
		file                   string
		flags                  []Flag
		image, rootfs, refusal string
	}{
		{file: "image: python:3.13", image: "docker.io/library/python:3.13"},
		{file: "image: oci:images/app:v1", image: "oci:/policies/images/app:v1"},
		{file: "rootfs: root", rootfs: "/policies/root"},
		{file: "image: python", flags: []Flag{{"rootfs", "root"}}, rootfs: "/here/root"},
		{file: "rootfs: root", flags: []Flag{{"image", "docker-archive:~/a.tar"}}, image: "docker-archive:~/a.tar"},
		{file: "image: python\nrootfs: root", refusal: "cannot both be given"},
		{flags: []Flag{{"rootfs", "root"}, {"image", "python"}}, refusal: "cannot both be given"},
		{flags: []Flag{{"image", "python"}, {"image", "node"}}, refusal: "only once"},
		{flags: []Flag{{"rootfs", "a"}, {"rootfs", "b"}}, refusal: "only once"},
		{file: "image: python", flags: []Flag{{"image", "node:24"}}, image: "docker.io/library/node:24"},
		{file: "image: python\nwith: [git]", refusal: "cannot be combined"},
		{file: "with: [git]", flags: []Flag{{"rootfs", "root"}}, refusal: "cannot be combined"},
		{flags: []Flag{{"image", ""}}, refusal: "empty"},
	} {
		p, report := Admit(Input{File: &Source{Data: []byte("version: 1\n" + c.file), Dir: "/policies"}, Flags: c.flags, Dir: "/here"})
		if c.refusal != "" || p == nil {
			if c.refusal == "" || len(report.Errors) != 1 || !strings.Contains(report.Errors[0].Message, c.refusal) {
				t.Errorf("%+v: %v", c, report.Errors)
			}
			continue
		}
		text, _ := p.MarshalJSON()
		again, _ := Admit(Input{File: &Source{Data: text}})
		if p.Image != c.image || p.Rootfs.Name != c.rootfs || again == nil || again.Image != c.image || again.Rootfs.Name != c.rootfs {
			t.Errorf("%+v: got %s", c, text)
		}
	}
}
