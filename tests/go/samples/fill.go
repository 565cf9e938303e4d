package main

import (
	"math/rand"
	"reflect"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes/scheme"
)

var (
	pieces = []string{
		"web", "a-1", "Z", " ", "\"", "\\", "/", "<", ">", "&", "\n", "\t", "\r", "\b", "\f", "\x00", "\x1f", "\x7f",
		"é", "日本", "😀", "\u2028", "\u2029", "\ufffd", "\xff", "\xe2\x80", strings.Repeat("long ", 30),
	}
	quantities = []string{"0", "1", "100m", "0.5", "1024Mi", "1e3", "-3k", "12345678901234567890"}
	documents  = []string{`{}`, `{"f:a":{".":{}}}`, "{ \"a b\" :\n[1, \"<\\\"& \u2028é\\\\\", null] }"}
	integers   = []int64{0, 1, -1, 127, 128, 1<<31 - 1, -1 << 31, 1<<63 - 1, -1 << 63}
)

type filler struct {
	*rand.Rand
	// The chance that a field is set.
	density float64
	// How many lists are open. A few types contain lists of themselves.
	depth int
}

// stored makes an object as a server has it: after a round trip through its own storage, which is
// protobuf, and through its conversion.
func (f filler) stored(kind schema.GroupVersionKind) runtime.Object {
	fresh, read := must(scheme.Scheme.New(kind)), must(scheme.Scheme.New(kind))
	f.fill(reflect.ValueOf(fresh).Elem())
	must(0, read.(message).Unmarshal(must(fresh.(message).Marshal())))
	if kind.Kind == "StatefulSet" {
		claims := reflect.ValueOf(read).Elem().FieldByName("Spec").FieldByName("VolumeClaimTemplates")
		for index := 0; index < claims.Len(); index++ {
			claims.Index(index).FieldByName("TypeMeta").Set(reflect.ValueOf(metav1.TypeMeta{Kind: "PersistentVolumeClaim", APIVersion: "v1"}))
		}
	}
	return read
}

func (f filler) fill(value reflect.Value) {
	moment := time.Unix(f.Int63n(1<<36)-1<<33, f.Int63n(1e9))
	switch own := value.Addr().Interface().(type) {
	case *metav1.Time:
		own.Time = moment
	case *metav1.MicroTime:
		own.Time = moment
	case *resource.Quantity:
		*own = resource.MustParse(pick(f, quantities))
	case *intstr.IntOrString:
		*own = pick(f, []intstr.IntOrString{intstr.FromInt32(int32(pick(f, integers))), intstr.FromString(f.text())})
	case *metav1.FieldsV1:
		must(0, own.UnmarshalJSON([]byte(pick(f, documents))))
	case *runtime.RawExtension:
		own.Raw = []byte(pick(f, documents))
	case *[]byte:
		*own = []byte(f.text())
	default:
		f.fillByKind(value)
	}
}

func (f filler) fillByKind(value reflect.Value) {
	switch value.Kind() {
	case reflect.String:
		value.SetString(f.text())
	case reflect.Bool:
		value.SetBool(f.Intn(2) == 0)
	case reflect.Int32, reflect.Int64:
		value.SetInt(pick(f, integers))
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		f.perhapsFill(value.Elem())
	case reflect.Slice:
		f.depth++
		length := f.Intn(3)
		if f.depth > 8 {
			length = 0
		}
		value.Set(reflect.MakeSlice(value.Type(), length, length))
		for index := 0; index < length; index++ {
			f.perhapsFill(value.Index(index))
		}
	case reflect.Map:
		value.Set(reflect.MakeMap(value.Type()))
		for count := f.Intn(4); count > 0; count-- {
			key, element := reflect.New(value.Type().Key()).Elem(), reflect.New(value.Type().Elem()).Elem()
			f.fill(key)
			f.perhapsFill(element)
			value.SetMapIndex(key, element)
		}
	case reflect.Struct:
		for index := 0; index < value.NumField(); index++ {
			f.perhapsFill(value.Field(index))
		}
	default:
		panic("cannot fill a " + value.Type().String())
	}
}

func (f filler) perhapsFill(value reflect.Value) {
	if f.Float64() < f.density {
		f.fill(value)
	}
}

func (f filler) text() string {
	var text strings.Builder
	for count := f.Intn(4); count > 0; count-- {
		text.WriteString(pick(f, pieces))
	}
	return text.String()
}

func pick[T any](f filler, choices []T) T {
	return choices[f.Intn(len(choices))]
}
