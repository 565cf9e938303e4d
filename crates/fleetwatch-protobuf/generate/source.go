package main

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
)

const metaPackage = "k8s.io/apimachinery/pkg/apis/meta/v1"

// source is the Go code of one release.
type source struct {
	// By import path.
	packages map[string]*goPackage
	folders  map[string]string
}

type goPackage struct {
	// What the tables call it: its apiVersion, or "meta".
	name  string
	types map[string]declaration
}

// declaration is a type, with what is needed to look up the names in it.
type declaration struct {
	expression ast.Expr
	home       string
	imports    map[string]string
}

func download(release string) (*source, error) {
	own := &source{packages: map[string]*goPackage{}, folders: map[string]string{}}
	for _, module := range []string{"k8s.io/api", "k8s.io/apimachinery"} {
		output, err := exec.Command("go", "mod", "download", "-json", module+"@"+release).Output()
		if err != nil {
			return nil, fmt.Errorf("cannot download %s@%s: %w: %s", module, release, err, output)
		}
		var downloaded struct{ Dir string }
		if err := json.Unmarshal(output, &downloaded); err != nil {
			return nil, err
		}
		own.folders[module] = downloaded.Dir
	}
	return own, nil
}

// apiPackages returns the import path of each version of each API group.
func (s *source) apiPackages() ([]string, error) {
	files, err := filepath.Glob(filepath.Join(s.folders["k8s.io/api"], "*", "*", "generated.proto"))
	var paths []string
	for _, file := range files {
		version := filepath.Dir(file)
		paths = append(paths, path.Join("k8s.io/api", filepath.Base(filepath.Dir(version)), filepath.Base(version)))
	}
	return paths, err
}

func (s *source) load(importPath string) (*goPackage, error) {
	if known, ok := s.packages[importPath]; ok {
		return known, nil
	}
	parts := strings.SplitN(importPath, "/", 3)
	if len(parts) < 3 || s.folders[path.Join(parts[:2]...)] == "" {
		return nil, fmt.Errorf("the package %s is in neither module", importPath)
	}
	files, err := filepath.Glob(filepath.Join(s.folders[path.Join(parts[:2]...)], parts[2], "*.go"))
	if err != nil {
		return nil, err
	}
	loaded, group := &goPackage{types: map[string]declaration{}}, ""
	for _, name := range files {
		if strings.HasSuffix(name, "_test.go") || strings.Contains(filepath.Base(name), "generated") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		imports := importsOf(file)
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.TypeSpec:
				loaded.types[node.Name.Name] = declaration{node.Type, importPath, imports}
			case *ast.ValueSpec:
				if node.Names[0].Name == "GroupName" {
					group = strings.Trim(node.Values[0].(*ast.BasicLit).Value, `"`)
				}
			}
		}
	}
	loaded.name = path.Join(group, path.Base(importPath))
	if importPath == metaPackage {
		loaded.name = "meta"
	}
	s.packages[importPath] = loaded
	return loaded, nil
}

func importsOf(file *ast.File) map[string]string {
	imports := map[string]string{}
	for _, spec := range file.Imports {
		importPath := strings.Trim(spec.Path.Value, `"`)
		if spec.Name != nil {
			imports[spec.Name.Name] = importPath
		} else {
			imports[path.Base(importPath)] = importPath
		}
	}
	return imports
}
