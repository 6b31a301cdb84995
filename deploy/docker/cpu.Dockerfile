# docker build -f deploy/docker/cpu.Dockerfile -t skysieve:0.1.0 .
FROM python:3.11.14-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0 && uv venv /opt/skysieve
WORKDIR /source
COPY . .
RUN uv pip install --python /opt/skysieve --no-cache --compile-bytecode --torch-backend cpu \
    --constraints deploy/docker/constraints.txt --build-constraints deploy/docker/constraints.txt '.[postgres]'

FROM python:3.11.14-slim-bookworm
RUN apt-get update && apt-get install --yes --no-install-recommends tesseract-ocr \
    tesseract-ocr-rus tesseract-ocr-ukr tesseract-ocr-kor tesseract-ocr-ara tesseract-ocr-ell && rm -r /var/lib/apt/lists
RUN useradd --uid 10001 --no-create-home --home-dir /cache skysieve && install -d -o skysieve -g skysieve /state /cache
COPY --from=build /opt/skysieve /opt/skysieve
ENV PATH=/opt/skysieve/bin:$PATH HOME=/cache SKYSIEVE_STATE=/state SKYSIEVE_MONITOR=0.0.0.0:9100
USER 10001:10001
WORKDIR /state
EXPOSE 9100
ENTRYPOINT ["skysieve"]
