package mutants

var httpproxyMutants = []mutant{
	{"proxy: a refused request is not sent on", "TestARefusedRequestGetsA403AndNeverArrives", "internal/network/httpproxy/exchange.go",
		"e.refuse(decision)\n\t\treturn", "e.refuse(decision)"},
	{"proxy: each request's host is checked", "TestEachRequestMustNameItsConnectionsHost", "internal/network/httpproxy/exchange.go",
		"Host: r.Host,", "Host: s.flow.Host(),"},
	{"proxy: no header overrides the method", "TestNoHeaderOverridesTheMethodOrThePath", "internal/network/httpproxy/request.go",
		"if overrides(name) {", "if false {"},
	{"proxy: a WebSocket is no GET", "TestAWebSocketNeedsItsOwnMethod", "internal/network/httpproxy/request.go",
		"if isWebSocket(r) {", "if false {"},
	{"proxy: no other upgrade is passed on", "TestNoOtherUpgradeMakesATunnel", "internal/network/httpproxy/forward.go",
		`e.r.Header.Del("Upgrade")`, ""},
	{"proxy: the server is verified", "TestAnUnverifiedServerGetsNoRequestAndNoSecret", "internal/network/httpproxy/upstream.go",
		"RootCAs: roots,", "RootCAs: roots, InsecureSkipVerify: true,"},
	{"proxy: answers are not held back", "TestAnswerOfKnownLengthIsNotHeldBack", "internal/network/httpproxy/forward.go",
		"proxy.FlushInterval = -1", "proxy.FlushInterval = 0"},
	{"proxy: an update ends requests under way", "TestReviewEndsWhatIsNoLongerAllowed", "internal/network/httpproxy/session.go",
		"e.cancel()", ""},
	{"proxy: a run's streams are bounded", "TestAnHTTP1ConnectionReservesNoStreams", "internal/network/httpproxy/httpproxy.go",
		"NewWeighted(maxBusyConns)", "NewWeighted(1 << 20)"},
	{"proxy: a run's pushes are bounded", "TestAPushPastTheBoundWaits", "internal/network/httpproxy/httpproxy.go",
		"NewWeighted(maxPushes)", "NewWeighted(1 << 20)"},
}
