package mutants

var imageTrustMutants = []mutant{
	{"the authority outlasts a new bundle", "TestTheAuthorityOutlastsUpdateCACertificates", "internal/network/trust/clients.go",
		`s.create(root, "/usr/local/share/ca-certificates/postern-run.crt", own)`, ""},
	{"an image's stores of certificates are bounded", "TestAnImagesStoresOfCertificatesAreBounded", "runner/trust_root.go",
		"f.left -= len(data)", ""},
}
