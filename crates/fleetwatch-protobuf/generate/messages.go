package main

import (
	"fmt"
	"go/ast"
	"go/types"
	"reflect"
	"slices"
	"strings"
)

// The types that write their own JSON, or are built into Go, and what the tables call them.
var leaves = map[string]string{
	"string": "string", "bool": "bool", "int32": "int", "int64": "int",
	metaPackage + ".Time":                             "time",
	metaPackage + ".MicroTime":                        "microtime",
	metaPackage + ".FieldsV1":                         "json",
	"k8s.io/apimachinery/pkg/runtime.RawExtension":    "json",
	"k8s.io/apimachinery/pkg/api/resource.Quantity":   "quantity",
	"k8s.io/apimachinery/pkg/util/intstr.IntOrString": "intorstring",
}

// collector describes the messages that some kinds are made of.
type collector struct {
	*source
	// The fields of each message, by its name.
	described map[string]string
}

// messages describes each kind that has a list, and all that those contain.
func (s *source) messages() (map[string]string, error) {
	all := collector{s, map[string]string{}}
	for _, name := range []string{"ListMeta", "PartialObjectMetadata", "Status"} {
		if _, err := all.named(metaPackage, name, ""); err != nil {
			return nil, err
		}
	}
	paths, err := s.apiPackages()
	if err != nil {
		return nil, err
	}
	for _, importPath := range paths {
		own, err := s.load(importPath)
		if err != nil {
			return nil, err
		}
		for name, kind := range own.types {
			if list, ok := own.types[name+"List"]; ok && embedsTypeMeta(list) && embedsTypeMeta(kind) {
				if _, err := all.named(importPath, name, ""); err != nil {
					return nil, err
				}
			}
		}
	}
	return all.described, nil
}

func embedsTypeMeta(own declaration) bool {
	structure, ok := own.expression.(*ast.StructType)
	return ok && slices.ContainsFunc(structure.Fields.List, isTypeMeta)
}

func isTypeMeta(field *ast.Field) bool {
	return field.Names == nil && strings.HasSuffix(types.ExprString(field.Type), "TypeMeta")
}

// named returns how a message in the package `from` refers to a type, and describes it if it is new.
func (c collector) named(importPath, name, from string) (string, error) {
	if leaf, ok := leaves[importPath+"."+name]; ok {
		return leaf, nil
	}
	home, err := c.load(importPath)
	if err != nil {
		return "", err
	}
	own, ok := home.types[name]
	if !ok || (home.name == "meta" && name == "Duration") {
		return "", fmt.Errorf("the converter has no form for %s.%s", importPath, name)
	}
	structure, ok := own.expression.(*ast.StructType)
	if !ok {
		return c.reference(own.expression, own, from)
	}
	full := home.name + "." + name
	if _, ok := c.described[full]; !ok {
		c.described[full] = ""
		if c.described[full], err = c.fields(structure, own); err != nil {
			return "", fmt.Errorf("%s: %w", full, err)
		}
	}
	if importPath == from {
		full = name
	}
	if embedsTypeMeta(own) {
		// The server fills in the kind of an object that is nested in another, as it does for a
		// StatefulSet's volumeClaimTemplates. That shows only in JSON.
		return "+" + full, nil
	}
	return full, nil
}

func (c collector) reference(expression ast.Expr, within declaration, from string) (string, error) {
	prefix, inner := "", expression
	switch expression := expression.(type) {
	case *ast.Ident:
		if leaf, ok := leaves[expression.Name]; ok {
			return leaf, nil
		}
		return c.named(within.home, expression.Name, from)
	case *ast.SelectorExpr:
		return c.named(within.imports[types.ExprString(expression.X)], expression.Sel.Name, from)
	case *ast.StarExpr:
		prefix, inner = "*", expression.X
	case *ast.ArrayType:
		if types.ExprString(expression.Elt) == "byte" {
			return "bytes", nil
		}
		prefix, inner = "[]", expression.Elt
	case *ast.MapType:
		prefix, inner = "{}", expression.Value
	default:
		return "", fmt.Errorf("the converter has no form for %s", types.ExprString(expression))
	}
	text, err := c.reference(inner, within, from)
	// Protobuf cannot repeat a repeated field, so a map's lists have a message around them.
	return strings.Replace(prefix+text, "{}[]string", "{}strings", 1), err
}

func (c collector) fields(structure *ast.StructType, within declaration) (string, error) {
	var text strings.Builder
	for _, field := range structure.Fields.List {
		if isTypeMeta(field) {
			continue
		}
		if field.Tag == nil {
			return "", fmt.Errorf("the field %v has no tags", field.Names)
		}
		tags := reflect.StructTag(strings.Trim(field.Tag.Value, "`"))
		json, protobuf := strings.Split(tags.Get("json"), ","), strings.Split(tags.Get("protobuf"), ",")
		if len(protobuf) < 2 || json[0] == "-" {
			return "", fmt.Errorf("the field %v is not in both encodings", field.Names)
		}
		if json[0] == "" && field.Names != nil {
			json[0] = field.Names[0].Name
		}
		form, err := c.reference(field.Type, within, within.home)
		if err != nil {
			return "", err
		}
		// omitempty has no effect on a struct.
		canBeEmpty := strings.ContainsAny(form[:1], "*[{") || slices.Contains([]string{"string", "bool", "int", "bytes"}, form)
		if slices.Contains(json[1:], "omitzero") && form != "time" {
			return "", fmt.Errorf("the converter has omitzero only for times, and not for %s", json[0])
		}
		if slices.Contains(json[1:], "omitzero") || (canBeEmpty && slices.Contains(json[1:], "omitempty")) {
			form += "?"
		}
		fmt.Fprintf(&text, " %s:%s:%s", protobuf[1], json[0], form)
	}
	return text.String(), nil
}
