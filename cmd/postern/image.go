package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/text/printable"
)

func imageCommand(svc *service.Service) *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List your images", Args: takes()}
	remove := &cobra.Command{
		Use: "remove IMAGE", Short: "Delete an image that no live run uses", Args: takes("IMAGE"),
		Example: "  postern image remove registry.example/python:3.13",
	}
	prune := &cobra.Command{
		Use: "prune", Short: "Delete all your images that no live run uses", Args: takes(),
		Example: "  postern image prune --unused-for 720h",
	}
	var unusedFor string
	prune.Flags().Var(once{&unusedFor, "DURATION"}, "unused-for", "keep those that were pulled or used in this time, such as 720h")
	return parent("image", "Manage the cache of container images",
		pullCommand(svc),
		command(list, func(_ []string, asJSON bool) error {
			images, err := svc.Images()
			return printAnswer(images, err, asJSON, printImages)
		}),
		command(remove, func(args []string, asJSON bool) error {
			images, err := svc.RemoveImage(args[0])
			return printAnswer(images, err, asJSON, printImages)
		}),
		command(prune, func(_ []string, asJSON bool) error {
			images, err := svc.PruneImages(unusedFor)
			return printAnswer(images, err, asJSON, printImages)
		}),
	)
}

func pullCommand(svc *service.Service) *cobra.Command {
	cmd := &cobra.Command{
		Use: "pull IMAGE", Short: "Put an image in the cache, and print it as NAME@DIGEST", Args: takes("IMAGE"),
		Example: "  postern image pull registry.example/python:3.13",
	}
	var request service.PullRequest
	cmd.Flags().Var(once{&request.UpstreamProxy, "URL"}, "upstream-proxy", "dial through this HTTP CONNECT proxy")
	cmd.Flags().StringArrayVar(&request.UpstreamCA, "upstream-ca", nil, "also verify the registry against the PEM certificates in this `FILE`")
	return command(cmd, func(args []string, asJSON bool) error {
		ctx, stop := signal.NotifyContext(context.Background(),
			slices.DeleteFunc([]os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGTERM}, signal.Ignored)...)
		defer stop()
		context.AfterFunc(ctx, stop) // A second signal does not wait for the clean-up.
		request.Image, request.OnProgress = args[0], showProgress
		image, err := svc.PullImage(ctx, request)
		return printAnswer(image, err, asJSON, func(i service.Image) error { return printText(printable.Line(i.Image) + "\n") })
	})
}

func printImages(images []service.Image) error {
	return tableOf("NAME DIGEST SIZE UID USED", func(i service.Image) []any {
		used := localTime(i.Used)
		if i.InUse {
			used = "in use"
		}
		return []any{i.Name, i.Digest, fmt.Sprintf("%.1f MiB", float64(i.Bytes)/(1<<20)), i.UID, used}
	})(images)
}

// showProgress rewrites the last line of stderr, if that is a terminal with postern in its foreground.
func showProgress(line string) {
	size, err := unix.IoctlGetWinsize(unix.Stderr, unix.TIOCGWINSZ)
	if err != nil {
		return
	}
	if foreground, err := unix.IoctlGetUint32(unix.Stderr, unix.TIOCGPGRP); err == nil && int(foreground) != unix.Getpgrp() {
		return
	}
	width := 80
	if size.Col > 2 {
		width = int(size.Col)
	}
	if line != "" {
		line = shorten("postern: "+printable.Line(line), width-1)
	}
	const eraseRest = "\x1b[K"
	os.Stderr.WriteString("\r" + line + eraseRest)
}
