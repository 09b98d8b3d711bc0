# From the checkout's root: docker build -f deploy/Dockerfile --build-arg VERSION=v1.2.3 -t outbox-relay .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETOS TARGETARCH
ARG VERSION=dev
ENV CGO_ENABLED=0 GOWORK=off
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN GOOS="$TARGETOS" GOARCH="$TARGETARCH" \
    go build -trimpath -tags urfave_cli_no_template -ldflags "-s -w -X main.version=$VERSION" -o /relay ./cmd/relay

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /relay /usr/local/bin/relay
USER 65532:65532
ENV RELAY_LISTEN=:9718
EXPOSE 9718
ENTRYPOINT ["/usr/local/bin/relay"]
CMD ["run"]
