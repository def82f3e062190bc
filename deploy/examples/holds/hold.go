// Package hold holds the pod while a job runs. It needs Go 1.22.
package hold

import (
	"cmp"
	"fmt"
	"math/rand"
	"net/http"
	"os"
	"time"
)

var sidecar = http.Client{Timeout: 5 * time.Second}

func call(method, url string) int {
	request, err := http.NewRequest(method, url, nil)
	if err != nil {
		return 0
	}
	reply, err := sidecar.Do(request)
	if err != nil {
		return 0 // Jobs still run while the sidecar is down.
	}
	reply.Body.Close()
	return reply.StatusCode
}

// While gives job false if the pod is draining. Set ttl above the longest job.
//
// If your own loop fetches the jobs, fetch inside job, and only if it is held.
// If a framework fetches them, set idlefirst.io/stop, and run the job either way.
func While(ttl time.Duration, job func(held bool) error) error {
	port := cmp.Or(os.Getenv("IDLEFIRST_SIDECAR_PORT"), "9478")
	url := fmt.Sprintf("http://127.0.0.1:%s/v1/holds/%d-%x", port, time.Now().UnixNano(), rand.Uint64())
	held := call(http.MethodPut, url+"?ttl="+ttl.String()) != http.StatusConflict
	defer call(http.MethodDelete, url)
	return job(held)
}
