package source

import (
	"runtime"
	"slices"
	"strings"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/postern/postern/internal/code"
)

func thisMachine() oci.Platform { return oci.Platform{OS: "linux", Architecture: runtime.GOARCH} }

// variants returns those that every machine of an architecture runs, the best first.
func variants(architecture string) []string {
	switch architecture {
	case "amd64":
		return []string{"", "v1"}
	case "arm64":
		return []string{"", "v8", "v8.0", "8"}
	case "arm":
		return []string{"v7", "", "v6", "v5"}
	}
	return []string{""}
}

// sameSystem compares all but the variant.
func sameSystem(p, machine oci.Platform) bool {
	architecture := strings.ToLower(p.Architecture)
	switch architecture {
	case "x86_64", "x86-64":
		architecture = "amd64"
	case "aarch64":
		architecture = "arm64"
	}
	return strings.EqualFold(p.OS, machine.OS) && architecture == machine.Architecture
}

func platformName(p oci.Platform) string {
	return strings.TrimSuffix(p.OS+"/"+p.Architecture+"/"+p.Variant, "/")
}

// isImage is false for the attestations, signatures and other artifacts that an index can list beside images.
func isImage(entry oci.Descriptor) bool {
	return slices.Contains([]string{oci.MediaTypeImageManifest, oci.MediaTypeImageIndex, dockerManifest, dockerIndex}, entry.MediaType) &&
		slices.Contains([]string{"", oci.MediaTypeImageConfig, dockerConfig}, entry.ArtifactType) &&
		entry.Annotations["vnd.docker.reference.type"] == "" &&
		(entry.Platform == nil || entry.Platform.OS != "unknown")
}

// choose returns the index's best entry for a machine. One without a platform comes last.
func choose(entries []oci.Descriptor, machine oci.Platform) (oci.Descriptor, error) {
	entries = keep(entries, isImage)
	for _, variant := range variants(machine.Architecture) {
		for _, entry := range entries {
			if p := entry.Platform; p != nil && sameSystem(*p, machine) && p.Variant == variant {
				return entry, nil
			}
		}
	}
	var others []string
	for _, entry := range entries {
		if entry.Platform == nil {
			return entry, nil
		}
		others = append(others, platformName(*entry.Platform))
	}
	return oci.Descriptor{}, wrongPlatform(machine, others)
}

func wrongPlatform(machine oci.Platform, others []string) error {
	return problem(code.ImageNotFound, "build the image with --platform "+platformName(machine),
		"there is no image for %s; its platforms are: %s", platformName(machine), list(others))
}

// keep returns the entries that are wanted, in a new slice.
func keep[T any](entries []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(entries), func(entry T) bool { return !wanted(entry) })
}
