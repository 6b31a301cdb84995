# docker build -f deploy/docker/gpu.Dockerfile -t skysieve-gpu:0.1.0 .
# CUDA comes in the wheels, and the driver from the host. This base has the C compiler that Triton calls.
FROM python:3.11.14-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0 && uv venv /opt/skysieve
WORKDIR /source
COPY . .
# Both faiss wheels install the same package, so one must stay out.
RUN echo faiss-cpu >excluded.txt \
    && uv pip install --python /opt/skysieve --no-cache --compile-bytecode --excludes excluded.txt \
    --constraints deploy/docker/constraints.txt --build-constraints deploy/docker/constraints.txt \
    '.[postgres]' faiss-gpu

FROM python:3.11.14-bookworm
RUN apt-get update && apt-get install --yes --no-install-recommends tesseract-ocr \
    tesseract-ocr-rus tesseract-ocr-ukr tesseract-ocr-kor tesseract-ocr-ara tesseract-ocr-ell && rm -r /var/lib/apt/lists
RUN useradd --uid 10001 --no-create-home --home-dir /cache skysieve && install -d -o skysieve -g skysieve /state /cache
COPY --from=build /opt/skysieve /opt/skysieve
ENV PATH=/opt/skysieve/bin:$PATH HOME=/cache SKYSIEVE_STATE=/state SKYSIEVE_MONITOR=0.0.0.0:9100
# The second is where some clusters mount the driver.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64 SKYSIEVE_PROFILE=gpu
USER 10001:10001
WORKDIR /state
EXPOSE 9100
ENTRYPOINT ["skysieve"]
