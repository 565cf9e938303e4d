# The context is a folder with a static build of the `placement` example.
FROM scratch
COPY placement /
USER 65532:65532
ENTRYPOINT ["/placement"]
