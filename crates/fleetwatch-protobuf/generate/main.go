// Command generate prints the tables of fleetwatch-protobuf for some releases of k8s.io/api, such as
// v0.37.4. src/tables.rs describes the format.
//
// It reads the Go source and not the .proto files, which lack the JSON names, the order of the
// fields and the rules for leaving them out.
package main

import (
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
)

// variant is a message as some consecutive minor versions have it.
type variant struct {
	first, last string
	fields      string
}

func main() {
	log.SetFlags(0)
	variants, previous := map[string][]variant{}, ""
	for _, release := range os.Args[1:] {
		source, err := download(release)
		if err != nil {
			log.Fatal(err)
		}
		messages, err := source.messages()
		if err != nil {
			log.Fatalf("%s: %v", release, err)
		}
		minor := strings.Split(release, ".")[1]
		for name, fields := range messages {
			known := variants[name]
			if at := len(known) - 1; at >= 0 && known[at].last == previous && known[at].fields == fields {
				known[at].last = minor
			} else {
				variants[name] = append(known, variant{minor, minor, fields})
			}
		}
		previous = minor
	}
	fmt.Println("# Written by `cargo xtask protobuf` from the types of k8s.io/api and k8s.io/apimachinery. Do not edit.")
	for _, name := range slices.Sorted(maps.Keys(variants)) {
		for _, own := range variants[name] {
			fmt.Printf("%s %s-%s%s\n", name, own.first, own.last, own.fields)
		}
	}
}
