# A tag such as v0.2.0 publishes the image and the chart. The repository's settings say where:
#   variable REGISTRY                        the registry's host
#   secrets REGISTRY_USER, REGISTRY_TOKEN    not needed for GitHub's own registry
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - name: Check the tag, and name what is published
        run: |
          version=$(yq .appVersion charts/kpssh/Chart.yaml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but the chart and the package are at $version"
            exit 1
          fi
          prefix=${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY_OWNER,,}
          printf '%s\n' "VERSION=$version" "IMAGE=$prefix/kpssh" "CHARTS=oci://$prefix/charts" >>"$GITHUB_ENV"

      - uses: docker/setup-qemu-action@v4
      - uses: docker/setup-buildx-action@v4
      - uses: azure/setup-helm@v5
      # Helm reads Docker's logins too.
      - uses: docker/login-action@v4
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ secrets.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_TOKEN || github.token }}

      - uses: docker/build-push-action@v7
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          sbom: true
          tags: ${{ env.IMAGE }}:${{ env.VERSION }}
          labels: |
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
            org.opencontainers.image.revision=${{ github.sha }}
            org.opencontainers.image.version=${{ env.VERSION }}

      - name: Publish the chart, pointing at that image
        run: |
          yq -i '.image.repository = strenv(IMAGE)' charts/kpssh/values.yaml
          yq -i 'del(.image)' charts/kpssh/example-values.yaml
          helm package charts/kpssh
          helm push "kpssh-$VERSION.tgz" "$CHARTS"
