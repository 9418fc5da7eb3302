FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package st-replication-patcher

FROM debian:bookworm-slim
RUN useradd --create-home patcher
COPY --from=build /src/target/release/st-replication-patcher /usr/local/bin/
USER patcher
ENTRYPOINT ["st-replication-patcher"]
