# The context is a folder with the static program and the roots that your cloud's API is signed by.
FROM scratch
COPY ca-certificates.crt /etc/ssl/certs/
COPY cloud-controller-manager /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/cloud-controller-manager"]
