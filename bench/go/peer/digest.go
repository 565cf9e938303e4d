package main

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// digest is computed as bench/rust/src/digest.rs describes.
type digest struct {
	Objects    uint64 `json:"objects"`
	Identities uint64 `json:"identities"`
	Contents   uint64 `json:"contents"`
}

func (f *fleet) digest() (digest, error) {
	var sum digest
	for _, cluster := range f.clusters {
		for _, object := range cluster.informer.GetStore().List() {
			meta := object.(metav1.Object)
			uid := string(meta.GetUID())
			identity := strings.Join([]string{cluster.name, meta.GetNamespace(), meta.GetName(), uid, meta.GetResourceVersion()}, "/")
			sum.Objects++
			sum.Identities += hash(identity)
			if !strings.HasPrefix(uid, "0") {
				continue
			}
			text, err := json.Marshal(object)
			if err != nil {
				return sum, err
			}
			var tree map[string]any
			if err := json.Unmarshal(text, &tree); err != nil {
				return sum, err
			}
			for _, part := range []string{"metadata", "spec", "status", "data", "message"} {
				sum.Contents += leaves(uid+"/"+part, tree[part])
			}
		}
	}
	return sum, nil
}

func leaves(path string, value any) (sum uint64) {
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			sum += leaves(path+"/"+key, member)
		}
	case []any:
		for index, element := range value {
			sum += leaves(fmt.Sprintf("%s/%d", path, index), element)
		}
	case float64:
		if value != 0 {
			sum = hash(fmt.Sprintf("%s=%.0f", path, value))
		}
	case bool:
		if value {
			sum = hash(path + "=true")
		}
	case string:
		if strings.Contains(path, "/resources/") || strings.Contains(path, "/emptyDir/") {
			sum = hash(path)
		} else if value != "" && value != "0" {
			sum = hash(path + "=" + value)
		}
	}
	return sum
}

func hash(text string) uint64 {
	state := fnv.New64a()
	_, _ = state.Write([]byte(text))
	return state.Sum64()
}
