package main

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

type resource struct {
	schema.GroupVersionResource
	// An empty object. A custom resource has none.
	example runtime.Object
}

var resources = map[string]resource{
	"pods":        {corev1.SchemeGroupVersion.WithResource("pods"), &corev1.Pod{}},
	"nodes":       {corev1.SchemeGroupVersion.WithResource("nodes"), &corev1.Node{}},
	"configmaps":  {corev1.SchemeGroupVersion.WithResource("configmaps"), &corev1.ConfigMap{}},
	"events":      {corev1.SchemeGroupVersion.WithResource("events"), &corev1.Event{}},
	"deployments": {appsv1.SchemeGroupVersion.WithResource("deployments"), &appsv1.Deployment{}},
	"releases":    {schema.GroupVersionResource{Group: "corpus.example.com", Version: "v1", Resource: "releases"}, nil},
}

type fleet struct {
	kubeconfig string
	resource   resource
	typed      bool
	clusters   []*cluster

	noting atomic.Bool
	lock   sync.Mutex
	// A version, and the time in nanoseconds at which the handler heard of it.
	arrivals [][2]uint64
}

type cluster struct {
	name     string
	informer cache.SharedIndexInformer
	// The latest that the handler has heard of.
	version atomic.Uint64
}

// sync returns when every handler has had its first list.
func (f *fleet) sync() error {
	file, err := clientcmd.LoadFromFile(f.kubeconfig)
	if err != nil {
		return err
	}
	var registrations []cache.ResourceEventHandlerRegistration
	for name := range file.Contexts {
		config, err := clientcmd.NewNonInteractiveClientConfig(*file, name, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
		if err != nil {
			return err
		}
		config.QPS = -1
		informer, err := f.informer(config)
		if err != nil {
			return err
		}
		if err := informer.SetTransform(stripManagedFields); err != nil {
			return err
		}
		cluster := &cluster{name: name, informer: informer}
		registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { f.handle(cluster, object) },
			UpdateFunc: func(_, object any) { f.handle(cluster, object) },
		})
		if err != nil {
			return err
		}
		f.clusters, registrations = append(f.clusters, cluster), append(registrations, registration)
		go informer.RunWithContext(context.Background())
	}
	for _, registration := range registrations {
		for !registration.HasSynced() {
			time.Sleep(5 * time.Millisecond)
		}
	}
	return nil
}

// informer is what the informer factories build, less their namespace index. Importing them would
// compile every API group's informers.
func (f *fleet) informer(config *rest.Config) (cache.SharedIndexInformer, error) {
	if f.typed {
		config.ContentType = runtime.ContentTypeProtobuf
		config.APIPath, config.GroupVersion = "/apis", new(f.resource.GroupVersion())
		if f.resource.Group == "" {
			config.APIPath = "/api"
		}
		config.NegotiatedSerializer = rest.CodecFactoryForGeneratedClient(scheme.Scheme, scheme.Codecs).WithoutConversion()
		client, err := rest.RESTClientFor(config)
		if err != nil {
			return nil, err
		}
		source := cache.NewListWatchFromClient(client, f.resource.Resource, "", fields.Everything())
		return cache.NewSharedIndexInformer(source, f.resource.example, 0, nil), nil
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	objects := client.Resource(f.resource.GroupVersionResource)
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return objects.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return objects.Watch(ctx, options)
		},
	}
	return cache.NewSharedIndexInformer(source, &unstructured.Unstructured{}, 0, nil), nil
}

func stripManagedFields(object any) (any, error) {
	if meta, ok := object.(metav1.Object); ok {
		meta.SetManagedFields(nil)
	}
	return object, nil
}

func (f *fleet) handle(cluster *cluster, object any) {
	version, _ := strconv.ParseUint(object.(metav1.Object).GetResourceVersion(), 10, 64)
	if f.noting.Load() {
		now := uint64(time.Now().UnixNano())
		f.lock.Lock()
		f.arrivals = append(f.arrivals, [2]uint64{version, now})
		f.lock.Unlock()
	}
	if version > cluster.version.Load() {
		cluster.version.Store(version)
	}
}

// read takes each object as a Pod, and counts the containers.
func (f *fleet) read() (int, error) {
	containers := 0
	for _, cluster := range f.clusters {
		for _, object := range cluster.informer.GetStore().List() {
			pod, ok := object.(*corev1.Pod)
			if !ok {
				pod = &corev1.Pod{}
				tree := object.(*unstructured.Unstructured).Object
				if err := runtime.DefaultUnstructuredConverter.FromUnstructured(tree, pod); err != nil {
					return 0, err
				}
			}
			containers += len(pod.Spec.Containers)
		}
	}
	return containers, nil
}
