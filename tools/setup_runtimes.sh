#!/bin/sh
# Fetches onnxruntime-web and a software Vulkan driver into a folder, without touching the system.
# Needs npm, and Debian's apt-get. Usage: setup_runtimes.sh FOLDER
set -eu
mkdir -p "$1/apt/lists/partial" && cd "$1"
npm install --prefix . --silent --ignore-scripts onnxruntime-web@1.31.1

private="-oDir::State::Lists=$PWD/apt/lists -oDir::Cache=$PWD/apt -oAPT::Sandbox::User=$(id -un)"
apt-get $private -qq update
apt-get $private -qq download libvulkan1 chromium-common
for package in ./*.deb; do dpkg -x "$package" vulkan; done
mkdir -p lib && cp -P vulkan/usr/lib/*-linux-gnu/libvulkan.so* vulkan/usr/lib/chromium/*vk_swiftshader* lib
rm -r ./*.deb apt vulkan
