;; The night shift at a depot of electric buses. Model-written.
(define (domain bus-depot)
  (:requirements :strips :typing :negative-preconditions :equality :conditional-effects)
  (:types bus place driver route - object single-decker double-decker - bus charger - place)
  (:constants yard wash-bay workshop - place)
  (:predicates
    (at ?b - bus ?p - place)
    (occupied ?p - place)
    (plugged-in ?b - bus)
    (charged ?b - bus)
    (washed ?b - bus)
    (faulty ?b - bus)
    (too-tall ?b - bus ?r - route)
    (assigned ?b - bus ?r - route)
    (has-route ?b - bus)
    (driver-of ?d - driver ?b - bus)
    (crewed ?b - bus)
    (available ?d - driver)
    (in-service ?b - bus))

  (:action move
    :parameters (?b - bus ?from ?to - place)
    :precondition (and (at ?b ?from) (not (= ?from ?to)) (not (occupied ?to)) (not (plugged-in ?b)))
    :effect (and (at ?b ?to) (not (at ?b ?from)) (not (occupied ?from))
                 (when (not (= ?to yard)) (occupied ?to))))

  (:action plug-in
    :parameters (?b - bus ?c - charger)
    :precondition (and (at ?b ?c) (not (plugged-in ?b)))
    :effect (and (plugged-in ?b)))

  (:action unplug
    :parameters (?b - bus)
    :precondition (and (plugged-in ?b))
    :effect (and (not (plugged-in ?b))))

  (:action charge
    :parameters (?b - bus)
    :precondition (and (plugged-in ?b) (not (faulty ?b)) (not (charged ?b)))
    :effect (and (charged ?b)))

  (:action wash
    :parameters (?b - bus)
    :precondition (and (at ?b wash-bay) (not (washed ?b)))
    :effect (and (washed ?b)))

  (:action repair
    :parameters (?b - bus)
    :precondition (and (at ?b workshop) (faulty ?b))
    :effect (and (not (faulty ?b))))

  (:action assign
    :parameters (?b - bus ?r - route)
    :precondition (and (not (has-route ?b)) (not (too-tall ?b ?r)))
    :effect (and (assigned ?b ?r) (has-route ?b)))

  (:action roster
    :parameters (?d - driver ?b - bus)
    :precondition (and (available ?d) (not (crewed ?b)))
    :effect (and (driver-of ?d ?b) (crewed ?b) (not (available ?d))))

  (:action dispatch
    :parameters (?b - bus)
    :precondition (and (at ?b yard) (charged ?b) (has-route ?b) (crewed ?b) (not (faulty ?b)))
    :effect (and (in-service ?b) (not (at ?b yard)))))
