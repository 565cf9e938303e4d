// Command protobuf turns pods in JSON, one to a line, into protobuf messages.
// Each message follows its length, which is four bytes in big-endian order.
package main

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"

	corev1 "k8s.io/api/core/v1"
)

func main() {
	if err := convert(os.Stdin, bufio.NewWriterSize(os.Stdout, 1<<20)); err != nil {
		log.Fatal(err)
	}
}

func convert(in io.Reader, out *bufio.Writer) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(make([]byte, 1<<20), 16<<20)
	for lines.Scan() {
		var pod corev1.Pod
		if err := json.Unmarshal(lines.Bytes(), &pod); err != nil {
			return err
		}
		message, err := pod.Marshal()
		if err != nil {
			return err
		}
		// A bufio.Writer keeps its first error for Flush.
		_, _ = out.Write(binary.BigEndian.AppendUint32(nil, uint32(len(message))))
		_, _ = out.Write(message)
	}
	return errors.Join(lines.Err(), out.Flush())
}
