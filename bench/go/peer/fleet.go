package main

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	typed "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

type fleet struct {
	kubeconfig string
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
		config.QPS, config.DisableCompression = -1, true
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
		client, err := typed.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		source := cache.NewListWatchFromClient(client.RESTClient(), "pods", "", fields.Everything())
		return cache.NewSharedIndexInformer(source, &corev1.Pod{}, 0, nil), nil
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	pods := client.Resource(corev1.SchemeGroupVersion.WithResource("pods"))
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return pods.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return pods.Watch(ctx, options)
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
