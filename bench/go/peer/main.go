// Command peer caches one resource of every context in a kubeconfig with client-go's informers.
// It obeys the benchmark's commands, which bench/rust/src/protocol.rs describes.
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"slices"
	"time"
)

type command struct {
	Do      string `json:"do"`
	Version uint64 `json:"version"`
}

func main() {
	client := flag.String("client", "", "go-dynamic, go-typed or go-streaming")
	resource := flag.String("resource", "pods", "the resource to watch")
	kubeconfig := flag.String("kubeconfig", "", "the file whose contexts are watched")
	paged := flag.Bool("paged", false, "do not ask for streaming lists")
	flag.Parse()
	watched, isKnown := resources[*resource]
	if !isKnown || !slices.Contains([]string{"go-dynamic", "go-typed", "go-streaming"}, *client) {
		log.Fatal("--client or --resource is not known")
	}
	if *paged {
		// client-go reads its feature gates on first use.
		if err := os.Setenv("KUBE_FEATURE_WatchListClient", "false"); err != nil {
			log.Fatal(err)
		}
	}

	fleet := &fleet{kubeconfig: *kubeconfig, resource: watched, typed: *client != "go-dynamic"}
	lines, replies := bufio.NewScanner(os.Stdin), json.NewEncoder(os.Stdout)
	for lines.Scan() {
		var next command
		if err := json.Unmarshal(lines.Bytes(), &next); err != nil {
			log.Fatal(err)
		}
		reply, err := fleet.obey(next)
		if err == nil {
			err = replies.Encode(reply)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}

func (f *fleet) obey(next command) (any, error) {
	switch next.Do {
	case "sync":
		return nil, f.sync()
	case "collect":
		// Twice, because a sync.Pool keeps its buffers through one collection.
		debug.FreeOSMemory()
		debug.FreeOSMemory()
	case "await":
		for _, cluster := range f.clusters {
			for cluster.version.Load() < next.Version {
				time.Sleep(5 * time.Millisecond)
			}
		}
	case "note":
		f.noting.Store(true)
	case "arrivals":
		f.noting.Store(false)
		f.lock.Lock()
		defer f.lock.Unlock()
		return f.arrivals, nil
	case "read":
		return f.read()
	case "digest":
		return f.digest()
	default:
		return nil, fmt.Errorf("unknown command %q", next.Do)
	}
	return nil, nil
}
