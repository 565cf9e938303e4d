// Command samples fills objects of every built-in kind at random, and prints each list and each
// watch event as an API server would send it in both encodings: one line of JSON for each pair.
package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"flag"
	"log"
	"math/rand"
	"os"
	"reflect"
	"sort"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	jsonserializer "k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

type sample struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	IsWatch    bool   `json:"isWatch"`
	Protobuf   []byte `json:"protobuf"`
	JSON       []byte `json:"json"`
}

// message is what every generated type has.
type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

func main() {
	count := flag.Int("count", 50, "how many objects of each kind to make")
	flag.Parse()
	must(0, metav1.AddMetaToScheme(scheme.Scheme))
	out := bufio.NewWriter(os.Stdout)
	filler := filler{Rand: rand.New(rand.NewSource(1))}
	for _, kind := range listedKinds() {
		listKind := kind.GroupVersion().WithKind(kind.Kind + "List")
		list := must(scheme.Scheme.New(listKind))
		items := reflect.ValueOf(list).Elem().FieldByName("Items")
		filler.fill(reflect.ValueOf(list).Elem().FieldByName("ListMeta"))
		for index := 0; index < *count; index++ {
			// From objects that have nothing to objects that have everything.
			filler.density = float64(index%11) / 10
			object := filler.stored(kind)
			items.Set(reflect.Append(items, reflect.ValueOf(object).Elem()))
			must(0, json.NewEncoder(out).Encode(event(kind, kind, object)))
		}
		status := schema.GroupVersionKind{Version: "v1", Kind: "Status"}
		must(0, json.NewEncoder(out).Encode(event(kind, status, filler.stored(status))))
		asProtobuf, asJSON := encode(listKind, list)
		must(0, json.NewEncoder(out).Encode(sample{kind.GroupVersion().String(), kind.Kind, false, asProtobuf, asJSON}))
	}
	must(0, out.Flush())
}

func listedKinds() (kinds []schema.GroupVersionKind) {
	for kind, goType := range scheme.Scheme.AllKnownTypes() {
		_, hasMetadata := goType.FieldByName("ObjectMeta")
		if hasMetadata && scheme.Scheme.Recognizes(kind.GroupVersion().WithKind(kind.Kind+"List")) {
			kinds = append(kinds, kind)
		}
	}
	sort.Slice(kinds, func(a, b int) bool { return kinds[a].String() < kinds[b].String() })
	return kinds
}

// encode returns the two bodies of a response, without the newline that ends the JSON.
func encode(kind schema.GroupVersionKind, object runtime.Object) ([]byte, []byte) {
	object.GetObjectKind().SetGroupVersionKind(kind)
	asProtobuf := must(runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), object))
	serializer := jsonserializer.NewSerializerWithOptions(jsonserializer.DefaultMetaFactory, scheme.Scheme, scheme.Scheme, jsonserializer.SerializerOptions{})
	return asProtobuf, bytes.TrimSpace(must(runtime.Encode(serializer, object)))
}

func event(watched, kind schema.GroupVersionKind, object runtime.Object) sample {
	asProtobuf, asJSON := encode(kind, object)
	frame := must((&metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Raw: asProtobuf}}).Marshal())
	line := must(json.Marshal(metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Raw: asJSON}}))
	frame = append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
	return sample{watched.GroupVersion().String(), watched.Kind, true, frame, append(line, '\n')}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
