//go:build osusergo

package account

const hasNameService = false
