// Command informers runs client-go's typed, dynamic and metadata informers on the ConfigMaps of
// one namespace, and prints what they hear as JSON lines. `cargo xtask client-go` drives it.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"os"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

// line is an event (put, delete) or an answer from the server (list, stream, watch, refused).
type line struct {
	Informer string `json:"informer"`
	Type     string `json:"type"`
	Name     string `json:"name"`
	Step     string `json:"step"`
}

var output sync.Mutex

func say(l line) {
	output.Lock()
	defer output.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(l); err != nil {
		log.Fatal(err)
	}
}

// witness tells which kinds of request an informer makes.
type witness struct {
	informer string
	next     http.RoundTripper
}

func (w witness) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := w.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	kind := "list"
	switch query := request.URL.Query(); {
	case response.StatusCode != http.StatusOK:
		kind = "refused"
	case query.Get("sendInitialEvents") == "true":
		kind = "stream"
	case query.Has("watch"):
		kind = "watch"
	}
	say(line{Informer: w.informer, Type: kind})
	return response, nil
}

// client is what the typed, dynamic and metadata clients have in common.
type client[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// follow does what the informer factories do. Importing those would compile every API group.
func follow[L runtime.Object](name string, source client[L], example runtime.Object) {
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return source.List(ctx, options)
		},
		WatchFuncWithContext: source.Watch,
	}, example, 0, cache.Indexers{})
	tell := func(kind string, item any) {
		if missed, ok := item.(cache.DeletedFinalStateUnknown); ok {
			item = missed.Obj
		}
		object := item.(metav1.Object)
		say(line{name, kind, object.GetName(), object.GetLabels()["step"]})
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(item any) { tell("put", item) },
		UpdateFunc: func(_, item any) { tell("put", item) },
		DeleteFunc: func(item any) { tell("delete", item) },
	})
	if err != nil {
		log.Fatal(err)
	}
	go informer.Run(nil)
}

func main() {
	file := flag.String("kubeconfig", "", "the kubeconfig")
	name := flag.String("context", "", "its context")
	namespace := flag.String("namespace", "", "the namespace to watch")
	flag.Parse()
	base, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: *file},
		&clientcmd.ConfigOverrides{CurrentContext: *name},
	).ClientConfig()
	if err != nil {
		log.Fatal(err)
	}
	config := func(informer string) *rest.Config {
		own := rest.CopyConfig(base)
		own.Wrap(func(next http.RoundTripper) http.RoundTripper { return witness{informer, next} })
		return own
	}
	maps := corev1.SchemeGroupVersion.WithResource("configmaps")

	typed := typedcore.NewForConfigOrDie(config("typed")).ConfigMaps(*namespace)
	follow("typed", typed, &corev1.ConfigMap{})
	untyped := dynamic.NewForConfigOrDie(config("dynamic")).Resource(maps).Namespace(*namespace)
	follow("dynamic", untyped, &unstructured.Unstructured{})
	partial := metadata.NewForConfigOrDie(config("metadata")).Resource(maps).Namespace(*namespace)
	follow("metadata", partial, &metav1.PartialObjectMetadata{})
	select {}
}
