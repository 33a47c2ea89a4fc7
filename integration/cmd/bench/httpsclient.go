package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"time"
)

// bytesURL, followed by a number, answers with that many bytes.
const bytesURL = "https://" + server + "/bytes/"

// overHTTPS gives measure a client that speaks HTTP/1.1, and has already loaded its roots.
func overHTTPS(measure func(*http.Client) (float64, error)) func() (float64, error) {
	return func() (float64, error) {
		roots, err := x509.SystemCertPool()
		if err != nil {
			return 0, err
		}
		transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots}}
		return measure(&http.Client{Transport: transport})
	}
}

func get(client *http.Client, size int64) (io.ReadCloser, error) {
	answer, err := client.Get(fmt.Sprint(bytesURL, size))
	if err != nil {
		return nil, err
	} else if answer.StatusCode != http.StatusOK {
		answer.Body.Close()
		return nil, fmt.Errorf("the answer was %s", answer.Status)
	}
	return answer.Body, nil
}

func getSmall(client *http.Client) error {
	body, err := get(client, 100)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(io.Discard, body)
	return err
}

// downloadRate returns gigabits a second.
func downloadRate(client *http.Client) (float64, error) {
	body, err := get(client, 1<<40)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	return readRate(body)
}

// requestRate returns thousands of requests a second, one after another on a connection that is already open.
func requestRate(client *http.Client) (float64, error) {
	err := getSmall(client)
	done, start := 0, time.Now()
	for ; err == nil && time.Since(start) < clientTime; done++ {
		err = getSmall(client)
	}
	return float64(done) / 1000 / time.Since(start).Seconds(), err
}

// firstAnswer returns the milliseconds of a process's first request, with its look-up and its handshake.
func firstAnswer(client *http.Client) (float64, error) {
	start := time.Now()
	err := getSmall(client)
	return milliseconds(time.Since(start)), err
}
